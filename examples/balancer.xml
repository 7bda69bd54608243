<!-- A pole on two wheels, for the tutorial in docs/robot-tutorial.md. -->
<mujoco model="balancer">
  <option timestep="0.005"/>
  <worldbody>
    <body name="chassis" pos="0 0 0.1">
      <freejoint/>
      <geom name="pole" type="box" pos="0 0 0.2" size="0.03 0.08 0.2" mass="2" rgba="0.92 0.92 0.9 1"/>
      <geom name="head" type="box" pos="0.02 0 0.42" size="0.05 0.06 0.03" mass="0.5" rgba="0.93 0.55 0.15 1"/>
      <body name="left_wheel" pos="0 0.13 0">
        <joint name="left_wheel" axis="0 1 0"/>
        <geom type="cylinder" size="0.1 0.015" zaxis="0 1 0" mass="0.3" rgba="0.2 0.22 0.26 1"/>
      </body>
      <body name="right_wheel" pos="0 -0.13 0">
        <joint name="right_wheel" axis="0 1 0"/>
        <geom type="cylinder" size="0.1 0.015" zaxis="0 1 0" mass="0.3" rgba="0.2 0.22 0.26 1"/>
      </body>
    </body>
  </worldbody>
</mujoco>
