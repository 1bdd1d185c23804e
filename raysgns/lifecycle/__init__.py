"""A model's life: starting it, finding what is new, updating it, guarding its versions, and erasing keys."""
