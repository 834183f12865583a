def chat(system, parts, prompt):
    return f"{prompt} {len(system)}"
