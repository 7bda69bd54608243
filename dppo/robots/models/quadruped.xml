<!-- A 12 kg quadruped of primitive shapes. Like many robot files, it has no floor and no actuators. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>

  <default>
    <geom type="capsule" rgba="0.2 0.22 0.26 1"/>
    <joint axis="0 1 0" damping="0.05"/>
    <default class="roll"><joint axis="1 0 0" range="-0.8 0.8"/></default>
    <default class="pitch"><joint range="-1 2.6"/></default>
    <default class="knee"><joint range="-2.7 -0.4"/></default>
    <default class="motor"><geom type="cylinder" size="0.042" mass="0.7"/></default>
    <default class="thigh"><geom fromto="0 0 0 0 0 -0.2" size="0.022" mass="0.6" rgba="0.93 0.55 0.15 1"/></default>
    <default class="shank"><geom fromto="0 0 0 0 0 -0.18" size="0.012" mass="0.15"/></default>
    <default class="foot"><geom type="sphere" pos="0 0 -0.2" size="0.024" mass="0.05"/></default>
  </default>

  <worldbody>
    <body name="trunk" pos="0 0 0.43">
      <freejoint name="root"/>
      <geom name="trunk" type="box" size="0.21 0.075 0.048" mass="5.6" rgba="0.92 0.92 0.9 1"/>
      <geom name="head" type="box" pos="0.25 0 0.02" size="0.04 0.055 0.036" mass="0.4" rgba="0.93 0.55 0.15 1"/>
      <site name="imu" size="0.005" group="5"/>
      <body name="front_left_hip" pos="0.19 0.06 0">
        <joint name="front_left_roll" class="roll"/>
        <geom name="front_left_motor" class="motor" fromto="0 0.01 0 0 0.045 0"/>
        <body name="front_left_thigh" pos="0 0.07 0">
          <joint name="front_left_pitch" class="pitch"/>
          <geom name="front_left_thigh" class="thigh"/>
          <body name="front_left_shank" pos="0 0 -0.2">
            <joint name="front_left_knee" class="knee"/>
            <geom name="front_left_shank" class="shank"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.19 -0.06 0">
        <joint name="front_right_roll" class="roll"/>
        <geom name="front_right_motor" class="motor" fromto="0 -0.01 0 0 -0.045 0"/>
        <body name="front_right_thigh" pos="0 -0.07 0">
          <joint name="front_right_pitch" class="pitch"/>
          <geom name="front_right_thigh" class="thigh"/>
          <body name="front_right_shank" pos="0 0 -0.2">
            <joint name="front_right_knee" class="knee"/>
            <geom name="front_right_shank" class="shank"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="hind_left_hip" pos="-0.19 0.06 0">
        <joint name="hind_left_roll" class="roll"/>
        <geom name="hind_left_motor" class="motor" fromto="0 0.01 0 0 0.045 0"/>
        <body name="hind_left_thigh" pos="0 0.07 0">
          <joint name="hind_left_pitch" class="pitch"/>
          <geom name="hind_left_thigh" class="thigh"/>
          <body name="hind_left_shank" pos="0 0 -0.2">
            <joint name="hind_left_knee" class="knee"/>
            <geom name="hind_left_shank" class="shank"/>
            <geom name="hind_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="hind_right_hip" pos="-0.19 -0.06 0">
        <joint name="hind_right_roll" class="roll"/>
        <geom name="hind_right_motor" class="motor" fromto="0 -0.01 0 0 -0.045 0"/>
        <body name="hind_right_thigh" pos="0 -0.07 0">
          <joint name="hind_right_pitch" class="pitch"/>
          <geom name="hind_right_thigh" class="thigh"/>
          <body name="hind_right_shank" pos="0 0 -0.2">
            <joint name="hind_right_knee" class="knee"/>
            <geom name="hind_right_shank" class="shank"/>
            <geom name="hind_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <keyframe>
    <key name="home" qpos="0 0 0.3027  1 0 0 0  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"/>
  </keyframe>
</mujoco>
