"""What all point processes share: hazards, clocks that tick, marks and simulation."""
