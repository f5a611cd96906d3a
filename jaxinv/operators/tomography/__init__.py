"""X-ray transforms, their filtered back-projection and their geometry."""
