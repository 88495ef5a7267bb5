"""Branches and loops."""

from imperative.fluid.mode import in_fluid_mode
from imperative.static import control_flow

case = in_fluid_mode(control_flow.case)
cond = in_fluid_mode(control_flow.cond)
switch_case = in_fluid_mode(control_flow.switch_case)
while_loop = in_fluid_mode(control_flow.while_loop)
