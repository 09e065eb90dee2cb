"""Problems, the methods that solve them, and the posterior that each returns."""
