"""Places that hold crystal structures, behind one interface."""
