"""What every other package stands on: errors, reason codes, and the handling of signals."""
