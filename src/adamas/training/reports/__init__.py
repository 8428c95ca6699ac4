"""What training shows to people: histories, plots, summaries and profiles."""
