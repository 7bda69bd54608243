"""A prediction of weak scaling, from recordings of real jobs. docs/scaling.md has the method."""
