"""From wave functions to invariants to a verdict. No AiiDA: this also runs on the cluster."""
