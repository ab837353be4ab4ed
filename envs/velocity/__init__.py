"""The target-velocity task of the NeurIPS 2018 AI for Prosthetics challenge, and its bodies."""
