"""`soak` and `bench`: models that run again and again, with every output checked."""
