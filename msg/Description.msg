# A referring expression for one object.

Object object
string expression   # Suitable for text-to-speech: "the blue mug".
bool unambiguous    # True only if `expression` grounds back to this object as FOUND.
float32 confidence
