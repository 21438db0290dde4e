def draw(samples):
    return None
