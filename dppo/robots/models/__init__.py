"""The robots that come with dppo."""

from pathlib import Path

QUADRUPED = Path(__file__).with_name("quadruped.xml")
ARM = Path(__file__).with_name("arm.xml")
