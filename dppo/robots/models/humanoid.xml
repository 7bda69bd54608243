<!-- A 31 kg humanoid of primitive shapes, 1.35 m tall. Like many robot files, it has no floor and no actuators. -->
<mujoco model="humanoid">
  <compiler angle="radian"/>

  <default>
    <geom type="capsule" rgba="0.92 0.92 0.9 1"/>
    <joint axis="0 1 0" damping="0.1" armature="0.03" actuatorfrcrange="-120 120"/>
    <default class="weak"><joint armature="0.02" actuatorfrcrange="-50 50"/></default>
    <default class="motor"><geom type="sphere" rgba="0.93 0.55 0.15 1"/></default>
  </default>

  <worldbody>
    <body name="pelvis" pos="0 0 0.74">
      <freejoint name="root"/>
      <geom name="pelvis" fromto="0 -0.06 0.02 0 0.06 0.02" size="0.07" mass="3.5" rgba="0.2 0.22 0.26 1"/>
      <site name="imu" size="0.005" group="5"/>
      <body name="left_hip" pos="0 0.11 -0.06">
        <joint name="left_hip_pitch" range="-2 1"/>
        <joint name="left_hip_roll" axis="1 0 0" range="-0.3 0.8"/>
        <geom name="left_hip" class="motor" size="0.055" mass="2"/>
        <body name="left_thigh">
          <joint name="left_hip_yaw" axis="0 0 1" range="-0.9 0.9"/>
          <geom name="left_thigh" fromto="0 0 -0.08 0 0 -0.26" size="0.048" mass="2.6"/>
          <body name="left_shin" pos="0 0 -0.32">
            <joint name="left_knee" range="-0.05 2.4"/>
            <geom name="left_knee" class="motor" size="0.047" mass="0.8"/>
            <geom name="left_shin" fromto="0 0 -0.06 0 0 -0.26" size="0.036" mass="1.2"/>
            <body name="left_foot" pos="0 0 -0.31">
              <joint name="left_ankle_pitch" class="weak" range="-0.9 0.6"/>
              <joint name="left_ankle_roll" class="weak" axis="1 0 0" range="-0.35 0.35"/>
              <geom name="left_ankle" class="motor" size="0.028" mass="0.2"/>
              <geom name="left_foot" type="box" pos="0.03 0 -0.036" size="0.1 0.04 0.014" mass="0.5" rgba="0.2 0.22 0.26 1"/>
            </body>
          </body>
        </body>
      </body>
      <body name="right_hip" pos="0 -0.11 -0.06">
        <joint name="right_hip_pitch" range="-2 1"/>
        <joint name="right_hip_roll" axis="1 0 0" range="-0.8 0.3"/>
        <geom name="right_hip" class="motor" size="0.055" mass="2"/>
        <body name="right_thigh">
          <joint name="right_hip_yaw" axis="0 0 1" range="-0.9 0.9"/>
          <geom name="right_thigh" fromto="0 0 -0.08 0 0 -0.26" size="0.048" mass="2.6"/>
          <body name="right_shin" pos="0 0 -0.32">
            <joint name="right_knee" range="-0.05 2.4"/>
            <geom name="right_knee" class="motor" size="0.047" mass="0.8"/>
            <geom name="right_shin" fromto="0 0 -0.06 0 0 -0.26" size="0.036" mass="1.2"/>
            <body name="right_foot" pos="0 0 -0.31">
              <joint name="right_ankle_pitch" class="weak" range="-0.9 0.6"/>
              <joint name="right_ankle_roll" class="weak" axis="1 0 0" range="-0.35 0.35"/>
              <geom name="right_ankle" class="motor" size="0.028" mass="0.2"/>
              <geom name="right_foot" type="box" pos="0.03 0 -0.036" size="0.1 0.04 0.014" mass="0.5" rgba="0.2 0.22 0.26 1"/>
            </body>
          </body>
        </body>
      </body>
      <body name="torso" pos="0 0 0.08">
        <joint name="waist" axis="0 0 1" range="-1.2 1.2"/>
        <geom name="torso" type="box" pos="0 0 0.19" size="0.07 0.12 0.15" mass="7.5"/>
        <geom name="head" type="sphere" pos="0.01 0 0.44" size="0.085" mass="1"/>
        <geom name="visor" fromto="0.07 -0.03 0.45 0.07 0.03 0.45" size="0.028" mass="0.05" rgba="0.2 0.22 0.26 1"/>
        <body name="left_upper_arm" pos="0 0.175 0.3">
          <joint name="left_shoulder_pitch" class="weak" range="-2.8 1.5"/>
          <joint name="left_shoulder_roll" class="weak" axis="1 0 0" range="-0.1 2"/>
          <geom name="left_shoulder" class="motor" size="0.043" mass="0.7"/>
          <geom name="left_upper_arm" fromto="0 0 -0.05 0 0 -0.18" size="0.03" mass="0.7"/>
          <body name="left_forearm" pos="0 0 -0.22">
            <joint name="left_elbow" class="weak" range="-2.3 0"/>
            <geom name="left_forearm" fromto="0 0 0 0 0 -0.17" size="0.026" mass="0.6"/>
            <geom name="left_hand" class="motor" pos="0 0 -0.21" size="0.034" mass="0.2"/>
          </body>
        </body>
        <body name="right_upper_arm" pos="0 -0.175 0.3">
          <joint name="right_shoulder_pitch" class="weak" range="-2.8 1.5"/>
          <joint name="right_shoulder_roll" class="weak" axis="1 0 0" range="-2 0.1"/>
          <geom name="right_shoulder" class="motor" size="0.043" mass="0.7"/>
          <geom name="right_upper_arm" fromto="0 0 -0.05 0 0 -0.18" size="0.03" mass="0.7"/>
          <body name="right_forearm" pos="0 0 -0.22">
            <joint name="right_elbow" class="weak" range="-2.3 0"/>
            <geom name="right_forearm" fromto="0 0 0 0 0 -0.17" size="0.026" mass="0.6"/>
            <geom name="right_hand" class="motor" pos="0 0 -0.21" size="0.034" mass="0.2"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <keyframe>
    <key name="home" qpos="0 0 0.7119  1 0 0 0  -0.3 0 0 0.6 -0.3 0  -0.3 0 0 0.6 -0.3 0  0  0.1 0.2 -0.6  0.1 -0.2 -0.6"/>
  </keyframe>
</mujoco>
