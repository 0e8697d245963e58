"""What every layer shares: transitions, the term protocol, observations, files and errors."""
