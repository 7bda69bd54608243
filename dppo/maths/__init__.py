"""Pure functions: returns, losses, moments, exact sums and seeds."""
