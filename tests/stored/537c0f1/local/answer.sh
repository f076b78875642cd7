echo '{"text": "From a command", "input_tokens": 120, "output_tokens": 40, "cost": 0.0007}'
