"""Where crystal structures come from, and their standard cells. No AiiDA."""
