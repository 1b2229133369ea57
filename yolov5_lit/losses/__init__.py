"""Which prediction answers for which target, and what a wrong answer costs."""
