"""What an edited reward pays: on any kind of env, on a simulator, and as code to paste."""
