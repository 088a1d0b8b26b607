"""The grammar that generates the tagger's training sentences. It is not used at run time.

    name = a b | c      a rule with two alternatives; indented lines continue it
    name : a b_c        a list of entries, with _ for the space inside one
    $name               another rule, of any file; `corpus.py` defines those that no file does
    3* a                an alternative that is three times as likely
    (a | b)             a choice;  (a)? has probability 1/2;  <a> has probability 1/6
    {NOUN a}            a label: a Part or a Role. LANDMARK, SECOND_LANDMARK and EXCLUDED
                        relabel the nouns and modifiers inside them; the others, every word.

LPAREN, RPAREN, LANGLE and RANGLE stand for those brackets. Each intent has a rule of its name.
"""
