"""The learning algorithms, one file each, and what they share."""
