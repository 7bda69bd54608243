"""`dppo play`: a robot's policy in a browser, where the user steers it."""
