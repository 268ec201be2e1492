"""What each command does, behind the public signatures in `hpdask.api`."""
