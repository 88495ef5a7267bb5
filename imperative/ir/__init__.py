"""Programs in SSA form: building, tracing, planning and running them. Internal."""
