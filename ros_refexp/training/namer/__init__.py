"""Train the object classifier and proposal scorer: `refexp train --model namer`."""
