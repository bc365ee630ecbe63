"""Making a profile ready: storage, computer, codes and potentials."""
