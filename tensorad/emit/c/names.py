"""Names in C. A user's name is kept wherever C, C++ and their standard headers leave it free."""

from __future__ import annotations

import errno
import re
import signal
import unicodedata
from collections import ChainMap
from collections.abc import Hashable

from tensorad.ir.expr import Variable

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    concept const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else
    enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
_MACROS = """
    BUFSIZ CLOCKS_PER_SEC EDOM EILSEQ EOF ERANGE HUGE I INFINITY MAXFLOAT NAN NDEBUG NULL SNAN assert complex errno i386
    imaginary linux math_errhandling noreturn offsetof pixel st_atime st_ctime st_mtime stderr stdin stdout unix vector
"""
_OWN = "arena bytes chunk context data f frame lane sizes status threads work worker workers"
_RESERVED = frozenset(
    [*f"{_KEYWORDS} {_MACROS} {_OWN} free malloc".split(), *errno.errorcode.values(), *signal.Signals.__members__]
)
# The prelude's names, the standard's reserved ones, types, and macros such as M_PI and INT64_MAX.
_RESERVED_FORM = re.compile(r"(ta_|TA_|omp_|_).*|.*_t|[A-Z][A-Z0-9]*_[A-Z0-9_]{2,}[a-z]?|M_E[a-z]?|U?INT\w*_C")

# A kernel's name is linked, so it must also differ from the functions of the C library.
_MATH = """
    acos acosh asin asinh atan atan2 atanh cabs carg cbrt ceil cexp cimag clog conj copysign cos cosh cpow creal csqrt
    drem erf erfc exp exp10 exp2 expm1 fabs fdim finite floor fma fmax fmin fmod frexp gamma hypot ilogb isinf isnan j0
    j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter nexttoward pow
    pow10 remainder remquo rint round roundeven scalb scalbln scalbn significand sin sincos sinh sqrt tan tanh tgamma
    trunc y0 y1 yn
"""
_LIBRARY = """
    abort abs accept access alarm alloca atexit atof atoi atol bcmp bcopy bind bsearch bzero calloc clock close connect
    div dup error exit ffs fork fpclassify fprintf getenv index isfinite isgreater isless isnormal kill labs ldiv link
    listen llabs main memchr memcmp memcpy memmove memset open pause pipe poll printf putchar puts qsort raise rand
    random read realloc recv remove rename rewind rindex scanf select send signal signbit signgam sleep socket sprintf
    srand stat std strcmp strcpy strlen sync system time times truncate wait write
    basename crypt ctime daemon difftime drand48 fclose fflush fgets fopen fputs fread fwrite getc getchar getline
    getopt gets isalnum isalpha isdigit islower isspace isupper mkdir mktime nice perror putc rmdir snprintf strcat
    strchr strstr strtod strtol swab tolower toupper unlink valloc
"""
_FUNCTIONS = frozenset([*_LIBRARY.split(), *(name + suffix for name in _MATH.split() for suffix in ("", "f", "l"))])


def identifier(name: str) -> str:
    """`α` is `alpha`, and `double` is `double_`."""
    if name.startswith("#"):  # the scheduler's own, as in #tile#3
        name = name.split("#")[1]
    plain = re.sub(r"_+", "_", "".join(map(_spelling, unicodedata.normalize("NFKC", name)))) or "x"
    if plain[0].isdigit() or re.match("ta_|TA_|omp_|_", plain):
        plain = f"x_{plain}".replace("__", "_")
    return f"{plain}_" if plain in _RESERVED or _RESERVED_FORM.fullmatch(plain) else plain


def _spelling(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() else "_"
    words = unicodedata.name(character, "").split()
    if "LETTER" in words[:-1] and (letter := words[words.index("LETTER") + 1].replace("LAMDA", "LAMBDA")).isalpha():
        return letter.capitalize() if "CAPITAL" in words else letter.lower()
    return f"u{ord(character):04x}"


def function_name(name: str) -> str:
    """`exp` is `exp_kernel`. Local variables may hide a function, so their names are free."""
    plain = identifier(name)
    if (bare := plain.removesuffix("_")) in _OWN.split():
        return bare
    return f"{bare}_kernel" if plain in _FUNCTIONS or plain != bare else plain


def status_prefix(function: str) -> str:
    """That of `CONV_OK`. <unistd.h> has taken `F_OK`, `R_OK`, `W_OK` and `X_OK`."""
    prefix = function.upper()
    return f"{prefix}_KERNEL" if prefix in ("F", "R", "W", "X") else prefix


class Names:
    """One C name for each thing, and a record of which things some piece of code has used."""

    def __init__(self, taken: tuple[str, ...] = (), outer: Names | None = None) -> None:
        self._outer = outer
        self._names: ChainMap[Hashable, str] = outer._names.new_child() if outer else ChainMap()
        self._taken: ChainMap[str, None] = outer._taken.new_child() if outer else ChainMap()
        self._taken.update(dict.fromkeys(taken))
        self._counts: dict[str, int] = {}
        self.used: dict[Hashable, None] = {}

    def of(self, thing: Hashable) -> str:
        """Of a variable, or of a tensor by its name."""
        if thing not in self._names:
            self._names[thing] = self.fresh(thing.name if isinstance(thing, Variable) else str(thing))
        self.used[thing] = None
        return self._names[thing]

    def alias(self, thing: Hashable, text: str) -> str:
        self._names[thing] = text
        return text

    def fresh(self, wanted: str) -> str:
        base = identifier(wanted)
        name = _numbered(base, self._first_free(base))
        self._taken[name] = None
        return name

    def _first_free(self, base: str) -> int:
        count = self._counts.get(base) or (self._outer._first_free(base) if self._outer else 1)
        while _numbered(base, count) in self._taken:
            count += 1
        self._counts[base] = count
        return count

    def scope(self) -> Names:
        """For a function of its own: it sees these names, and what it adds to them stays its own."""
        return Names(outer=self)


def _numbered(base: str, count: int) -> str:
    return base if count == 1 else f"{base}{'_' * base[-1].isdigit()}{count}"
