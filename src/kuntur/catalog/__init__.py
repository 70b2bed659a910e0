"""What a site offers."""
