"""Flow fields, for every subpackage: their layout, units and geometry."""
