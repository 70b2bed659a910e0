"""Job flavours, the unit of compute and accounting groups."""
