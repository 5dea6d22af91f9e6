"""Networks, and the form in which they are trained."""
