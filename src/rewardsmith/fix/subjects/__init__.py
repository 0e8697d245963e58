"""What a fix is made for: an audited env or simulator, which can play episodes and be audited again."""
