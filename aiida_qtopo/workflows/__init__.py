"""WorkChains. They know no engine by name."""
