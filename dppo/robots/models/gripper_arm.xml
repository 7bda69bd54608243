<!-- An arm of primitive shapes with six joints and two fingers. Like many robot files, it has no floor and no actuators. -->
<mujoco model="gripper_arm">
  <compiler angle="radian"/>

  <default>
    <geom type="capsule" rgba="0.92 0.92 0.9 1"/>
    <joint axis="0 1 0" damping="0.1"/>
    <default class="twist"><joint axis="0 0 1" range="-2.9 2.9"/></default>
    <default class="motor"><geom type="cylinder" rgba="0.93 0.55 0.15 1"/></default>
    <default class="finger">
      <joint type="slide" range="0 0.04" damping="2" actuatorfrcrange="-20 20"/>
      <geom type="box" pos="0 0 0.035" size="0.011 0.006 0.035" mass="0.04" rgba="0.93 0.55 0.15 1"/>
    </default>
  </default>

  <worldbody>
    <body name="pedestal">
      <geom name="pedestal" type="cylinder" pos="0 0 0.03" size="0.08 0.03" rgba="0.2 0.22 0.26 1"/>
      <body name="turret" pos="0 0 0.06">
        <joint name="turret" class="twist"/>
        <geom name="turret" fromto="0 0 0.05 0 0 0.1" size="0.045" mass="1.2"/>
        <body name="upper_arm" pos="0 0 0.12">
          <joint name="shoulder" range="-1.8 1.8"/>
          <geom name="shoulder" class="motor" fromto="0 -0.06 0 0 0.06 0" size="0.05" mass="0.8"/>
          <geom name="upper_arm" fromto="0 0 0 0 0 0.3" size="0.032" mass="0.8"/>
          <body name="forearm" pos="0 0 0.3">
            <joint name="elbow" range="-0.2 2.6"/>
            <geom name="elbow" class="motor" fromto="0 -0.045 0 0 0.045 0" size="0.04" mass="0.5"/>
            <geom name="forearm" fromto="0 0 0 0 0 0.14" size="0.027" mass="0.3"/>
            <body name="wrist" pos="0 0 0.14">
              <joint name="forearm_twist" class="twist"/>
              <geom name="wrist" fromto="0 0 0 0 0 0.12" size="0.023" mass="0.25"/>
              <body name="hand" pos="0 0 0.12">
                <joint name="wrist" range="-1.8 1.8"/>
                <geom name="wrist_motor" class="motor" fromto="0 -0.032 0 0 0.032 0" size="0.028" mass="0.2"/>
                <body name="tool" pos="0 0 0.04">
                  <joint name="tool_twist" class="twist"/>
                  <geom name="palm" type="box" pos="0 0 0.015" size="0.016 0.056 0.015" mass="0.2" rgba="0.2 0.22 0.26 1"/>
                  <body name="left_finger" pos="0 0.006 0.03">
                    <joint name="left_finger" class="finger" axis="0 1 0"/>
                    <geom name="left_finger" class="finger"/>
                  </body>
                  <body name="right_finger" pos="0 -0.006 0.03">
                    <joint name="right_finger" class="finger" axis="0 -1 0"/>
                    <geom name="right_finger" class="finger"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <equality>
    <joint joint1="right_finger" joint2="left_finger" solimp="0.99 0.999 0.001"/>
  </equality>
</mujoco>
