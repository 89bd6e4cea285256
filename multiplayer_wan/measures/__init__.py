"""Measures of generated views against real footage and poses. Only those in `judges` are trained."""
