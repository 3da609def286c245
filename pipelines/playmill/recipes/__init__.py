"""Recipes: how one observation becomes what a model takes."""
