"""The robots that come with dppo."""

from pathlib import Path

QUADRUPED = Path(__file__).with_name("quadruped.xml")
ARM = Path(__file__).with_name("arm.xml")
HUMANOID = Path(__file__).with_name("humanoid.xml")
GRIPPER_ARM = Path(__file__).with_name("gripper_arm.xml")
HUMANOID_CLIP = Path(__file__).with_name("humanoid.csv")
BY_NAME = {file.stem: file for file in (QUADRUPED, ARM, HUMANOID, GRIPPER_ARM)}
