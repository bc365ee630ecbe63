"""DFT programs behind one interface."""
