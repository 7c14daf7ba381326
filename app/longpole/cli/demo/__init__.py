"""`longpole demo`: a throwaway service with simulated agents."""
