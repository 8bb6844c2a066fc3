"""Results for people and for programs: the terminal, JSON, CSV, JUnit and the run folder."""
