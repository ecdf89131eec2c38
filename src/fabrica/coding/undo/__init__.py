"""Recording what each turn changes in a workspace, and taking it back."""
