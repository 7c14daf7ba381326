"""Taking work and reporting on it."""
