"""From a user's options to a trainer that is ready to run, new or resumed."""
