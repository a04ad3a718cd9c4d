"""What to say about near misses: each function gives a message and a hint that shows the right spelling."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from lark import Token

from tensorad.frontend.vocabulary import ARITIES, KEYWORDS

_BOUNDS = "write the bounds as inequalities: sum_{0 <= k < N}"
_CHOICE = "write `a if condition else b`"
_PUNCTUATION = "a statement ends with its line, and takes no punctuation"

# By the first pattern that matches where the lexer stopped.
_BY_TEXT = {
    r"[.;] *(#|\n|$)": _PUNCTUATION,
    r"\.[*/^]": "operators act on single elements, and take no dot: y[i] = a[i]*b[i]",
    r"(?<=\d\.)\.|(?<=\w)\.\.|[∈…]": _BOUNDS,
    "~=": "write `!=`",
    ";": "write one statement a line",
    "@": "write a matrix product with indices: C[i,j] = sum_k A[i,k]*B[k,j]",
    "[&∧]": "write `and`",
    "∨": "write `or`",
    "!": "write `not`, or `!=`; a factorial is exp(lgamma(n + 1))",
    "[~¬]": "write `not`",
    r"\?": _CHOICE,
    r"\\": "LaTeX commands are not read; to go on over several lines, indent them",
    r"\$": "LaTeX is not read: leave out the `$`",
    r"(?<=[\s,])['‘]|[“”]": 'a message goes in straight double quotes: "..."',
    "['’′]": "a name cannot have a prime; a derivative is diff(y, x), and a transpose is A[j,i]",
    r"\.": "a name cannot have a dot: write exp(x), not np.exp(x), and A[j,i] for a transpose",
    "√": "write sqrt(x)",
    "[‖∥]": "write a norm with indices: sqrt(sum_i x[i]^2)",
    "[⟨⊙⊗∘]": "write a product with indices: sum_i a[i]*b[i], or y[i] = a[i]*b[i]",
    "[⌊⌈]": "write floor(x) or ceil(x)",
    "[∂∇]": "write diff(y, x)",
    "[←≔]": "write `=`",
    "[\0\ufffd]": "the text may have been decoded wrongly: save it as UTF-8",
}

_BY_WORD = {
    "if": _CHOICE,
    "elif": "write `a if c else b if d else e`",
    "where": f"{_CHOICE}; a named value has a statement of its own",
    "for": "there are no loops: write sum_i x[i], or y[i] = x[i]",
    "in": _BOUNDS,
    "mod": "write a % b",
}

_REDUCTION_LIKE = re.compile(r"(?i:(sum|prod|mean|logsumexp|(?:arg)?m(?:ax|in)))(?:_\w{0,2})?|[ΣΠ]_?[a-z]?")

_SHOWN = {"EQUAL": "`=`", "ELSE": "`else`", "RPAR": "`)`", "RSQB": "`]`", "RBRACE": "`}`", "LPAR": "`(`"}


def suggestion(name: str, known: Iterable[str]) -> str:
    """`did you mean weight?` for `wieght`, or nothing."""
    candidates = [other for other in known if other != name and abs(len(other) - len(name)) <= 3 and len(other) < 100]
    close = [other for other in candidates if sorted(other.lower()) == sorted(name.lower())]
    close = close or difflib.get_close_matches(name, candidates, n=1, cutoff=0.6)
    return f"did you mean {close[0]}?" if close else ""


def bad_name(written: str, normalised: str) -> tuple[str, str] | None:
    raised_or_lowered = (unicodedata.decomposition(c).startswith(("<sub>", "<super>")) for c in written if c.isalpha())
    if any(raised_or_lowered):
        return f"`{written}` has a raised or lowered letter", "write x[i] for a subscript, and x^n for a power"
    if not normalised.isidentifier() or normalised in KEYWORDS:
        return f"`{written}` is not a name", "a name has letters, digits and underscores; write a fraction as 1/2"
    return None


def bad_character(text: str, position: int) -> tuple[str, str]:
    character = text[position]
    shown = f"`{character}`" if character.isprintable() else "character"
    if not (character.isascii() and character.isprintable()):
        shown += f" (U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip() + ")"
    hints = (hint for pattern, hint in _BY_TEXT.items() if re.compile(pattern).match(text, position))
    return f"unexpected {shown}", next(hints, "")


def bad_token(tokens: Sequence[Token], position: int, expected: Collection[str]) -> tuple[str, str]:
    """For a statement that stops making sense at this position, which may be its end."""
    wanted = "a value" if "NUMBER" in expected else "a name" if "NAME" in expected else ""
    wanted = wanted or next((shown for name, shown in _SHOWN.items() if name in expected and len(expected) < 4), "")
    if position == len(tokens):
        return _unfinished(tokens, wanted)
    message = f"unexpected `{tokens[position]}`" + f"; expected {wanted}" * bool(wanted)
    return message, _hint(tokens, position)


def _unfinished(tokens: Sequence[Token], wanted: str) -> tuple[str, str]:
    if tokens.count("if") > tokens.count("else"):
        return "this `if` has no `else`", "write `a if condition else b`; an `else` on the next line must be indented"
    if "=" not in tokens and tokens[0] not in KEYWORDS:
        return "this statement defines nothing", "write `name = expression`, or `name[i] = expression`"
    message = "the statement ends too soon" + f"; expected {wanted}" * bool(wanted)
    return message, "to go on over several lines, indent those that follow"


def _hint(tokens: Sequence[Token], position: int) -> str:
    token, first = tokens[position], tokens[0]
    before = tokens[position - 1] if position else None
    after = tokens[position + 1] if position + 1 < len(tokens) else None
    on_left = "=" not in tokens[:position]
    if token in KEYWORDS and (after in ("=", "[", ",") or before in ("input", "size", "output", "def")):
        return f"`{token}` is a keyword, and cannot be a name"
    if before is None:
        if token.type in ("SIGN", "TIMES", "IF", "ELSE", "EQUAL") and after != "/" and token not in ("//", "%", "/"):
            return "to go on with the statement above, indent this line"
        return (
            "a comment starts with `#`" if token in ("//", "%", "/") else "a statement starts with the name it defines"
        )
    if token.line != before.line and "=" in tokens[position:]:
        return "this line goes on with the statement above, since it is indented further or a bracket is open"
    if first in KEYWORDS and position == 1 and token in ("=", "["):
        return f"`{first}` is a keyword, and cannot be a name"
    if on_left and after == "=" and token.type in ("SIGN", "TIMES"):
        return "a tensor is defined once, with `=`; to accumulate, reduce over an index: y[i] = sum_k A[i,k]*x[k]"
    if on_left and position == 1 and token.type == "NAME":
        if first == "return":
            return f"write `output {token}`"
        if first in ("for", "while"):
            return "there are no loops: `y[i] = ...` holds for every i, and may read y[i-1]"
        return suggestion(first, ("input", "size", "output", "def")) or "write `name = expression`"
    if on_left and token == "(" and first not in KEYWORDS:
        return f"subscripts go in square brackets, {first}[i]; a function is `def {first}(x) = ...`"
    if on_left and (token == "==" or (token, after) in ((":", "="), ("<", "-"))):
        return "define with `=`"
    if first in ("input", "size", "output"):
        return {
            "input": "write `input A[M,N], x[N], label[N]: int`",
            "size": "write `size T`, or `size K = 3`",
            "output": "write `output L, P`: only names, with no subscripts",
        }[first]
    if first == "def" and on_left:
        return "write `def f(x, y) = expression`"
    return _hint_within_expression(tokens, position)


def _hint_within_expression(tokens: Sequence[Token], position: int) -> str:
    before, token = tokens[position - 1], tokens[position]
    if before == "]" and token == "[":
        return "put all the subscripts in one pair of brackets: A[i,j]"
    if hint := _BY_WORD.get(str(token)):
        return hint
    if (before, token) == ("<", ">"):
        return "write `!=`"
    if (before, token) == ("/", "*"):
        return "a comment starts with `#`"
    if token == "," and position == len(tokens) - 1:
        return _PUNCTUATION
    if hint := _misspelt_reduction(tokens, position):
        return hint
    if token == "[":
        return "only a named tensor takes subscripts; to group, use round brackets"
    if token == ":":
        return "there are no slices: use an index, as in y[i] = x[i+1]"
    if token == "=":
        return "compare with `==`, `<=` or `>=`; each definition has a line of its own"
    if token == "|":
        return "write abs(x) for an absolute value, and `or` between conditions"
    if token == "{" and before.type == "NAME":
        return f"subscripts go in square brackets: {before.rstrip('_')}[i,j]"
    if token == "{":
        return "braces only follow a reduction, as in sum_{i,j}; to group, use round brackets"
    if token == "(" and (
        before.type == "SUPERSCRIPT" or _is_power_of_function(tokens[max(0, position - 3) : position])
    ):
        return "put the power after the call: sin(x)^2"
    if before.type == "NUMBER" and token == ",":
        return _CHOICE if tokens.count("if") > tokens.count("else") else "a decimal point is a dot: 0.5"
    if token.type in ("NAME", "NUMBER", "LPAR", "REDUCTION") and (
        before.type in ("NAME", "NUMBER", "SUPERSCRIPT") or before in ")]"
    ):
        if before.type == "NUMBER":
            return f"a product needs `*`: {before}*{'(...)' if token == '(' else token}"
        return "a product needs `*`" + f", and a call needs brackets: {before}(x)" * (before.type == "NAME")
    return ""


def _is_power_of_function(tokens: Sequence[Token]) -> bool:
    return tokens[0] in ARITIES and tokens[1].type == "POWER"


def _misspelt_reduction(tokens: Sequence[Token], position: int) -> str:
    """If a word like `sum` comes shortly before, and its indices are not written as the language writes them."""
    for start in reversed(range(max(0, position - 12), position)):
        word, rest = tokens[start], tokens[start + 1 : position + 1]
        if word.type == "REDUCTION" and word.endswith("_"):  # its braces are in place
            is_bound = rest[-1] == "^" or (rest[-1] == "=" and not {"}", "|"} & set(rest))
            return _BOUNDS if is_bound else ""
        if (
            word.type == "NAME"
            and (match := _REDUCTION_LIKE.fullmatch(word))
            and (word not in ARITIES or rest[0] != "(")
        ):
            if rest[0] in ("=", "^", "<", "<="):
                return _BOUNDS
            if rest[0].type not in ("SIGN", "TIMES"):
                name = match[1].lower() if match[1] else word[0]
                return f"write {name}_k x[k] for one index, and {name}_{{i,j}} A[i,j] for several"
    return ""
