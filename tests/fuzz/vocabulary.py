"""What random formulas are made of. An option that is listed twice is twice as likely."""

EXTENTS = ("N", "M", "N", "K", "M", "N", "3", "2", "K", "P", "1", "5", "17")
LETTERS = "ijklmnpqrsabcdefgh"

# An axis's extent, and the subscripts that stay within it; {i} runs below {n}, and {j} below {m}.
ONE_INDEX = {
    "{n}": ("{i}",) * 14
    + ("{n}-1-{i}", "({i}+1)%({n})", "({i}-2)%({n})", "min({i}+1,{n}-1)", "max({i}-1,0)", "{i}//2", "{i}%3")
    + ("(3*{i}+1)%({n})", "clamp(2*{i}-3,0,{n}-1)", "{i}-{i}%2", "0", "{n}-1"),
    "{n}+1": ("{i}", "{i}+1", "{n}-{i}"),
    "{n}+2": ("{i}", "{i}+1", "{i}+2"),
    "2*{n}": ("2*{i}", "2*{i}+1", "{i}+{n}", "{i}"),
    "3*{n}+1": ("3*{i}", "3*{i}+3", "3*({n}-{i})"),
    "({n}+1)//2": ("{i}//2",),
    "3": ("{i}%3", "({i}//2)%3", "min({i},2)", "1"),
}
TWO_INDICES = {
    "max(0,{n}+{m}-1)": ("{i}+{j}", "{i}+{m}-1-{j}"),
    "2*{n}+{m}": ("2*{i}+{j}", "2*{i}+{j}+1"),
    "3*{n}+2*{m}": ("3*{i}+2*{j}",),
    "{n}*{m}": ("{m}*{i}+{j}", "{i}+{n}*{j}"),
    "{n}": ("({i}+{j})%({n})", "({i}-{j})%({n})", "clamp({i}+{j}-1,0,{n}-1)", "min({i},{j})", "({i}*{j})%({n})"),
}
# An index's extent, and the subscripts that stay within an axis of extent {n}.
SHORTER = {"{n}-1": ("{i}", "{i}+1"), "{n}-2": ("{i}+1", "{i}", "{i}+2"), "{n}//2": ("2*{i}", "2*{i}+1", "{i}")}
ANYWHERE = ("{i}-1", "{i}+1", "{i}", "{i}+{j}", "{i}-{j}", "{i}+{j}-1", "2*{i}+{j}-1", "2*{i}-1", "{i}+5", "3-{i}")
ANYWHERE += ("({i}+{j})//2", "{i}*({i}+1)//2+{j}", "{i}-9")

FUNCTIONS = (
    "sin({})", "tanh({})", "({})^2", "exp(-({})^2)", "relu({})", "abs({})", "sigmoid({})", "cos({})", "-({})",
    "sqrt(1+({})^2)", "1/(2+cos({}))", "log(1+({})^2)", "softplus({})", "(1+({})^2)^-1.5", "erf({})", "atan({})",
    "clamp({},-0.6,0.7)", "exp(sin({}))", "asinh({})", "lgamma(2+sin({}))", "tanh({})^3", "2^sin({})",
    "(0.07+sin({}))%0.375", "(0.07+sin({}))//-0.625",
)  # fmt: skip
OPERATORS = (
    "{}*{}", "({}+{})", "{}*{}", "({}-{})", "{}*{}", "({}+{})", "({}/(1+({})^2))", "max({},{})", "min({},{})",
    "logaddexp({},{})", "(0.5*{}-1.5*{})", "hypot({},2+sin({}))", "(2+sin({}))^cos({})", "atan2({},2+sin({}))",
)  # fmt: skip
TRAPS = (
    "(sqrt({0}) if {0} > 0.1 else {1})", "({1} if {0} < 0.2 else log({0}))", "({0} > 0.3)*log({0})*{1}",
    "({1}/{0} if abs({0}) > 0.3 else 0)", "(asin({0}) if -0.8 < {0} < 0.8 else {1})",
    "({1} if {0} < 9e9 else inf*{0})", "({1}/relu({0}) if {0} > 0.3 else {1})",
)  # fmt: skip
INDEX_TESTS = (
    "{i} <= {j}", "{i} == {j}", "{i} != {j}", "{i} > 0", "{i} == 0", "{i} > {j}", "{i}%2 == 0", "{i} < {n}-1",
    "{i}+{j} < {n}", "0 < {i} < {n}-1", "{i} == {j}+1", "2*{i} == {j}", "-2 <= {i}-{j} <= 1", "{i}//2 == {j}//2",
    "{i} == {n}-1", "{n} > 2", "({i}+{j})%3 != 1", "{i} >= 9", "{i}*{j} < 5",
)  # fmt: skip
# Each is finite even when it has no terms.
REDUCTIONS = (
    *["(sum_{0} {1})"] * 9,
    "max(-2.5,max_{0} {1})",
    "logaddexp(0.5,logsumexp_{0} {1})",
    "min(2.5,min_{0} {1})",
    "(prod_{0} clamp(1+0.3*{1},0,1.02))",
    "((mean_{0} {1}) if (sum_{0} 1) > 0 else 0)",
)
DEFINITIONS = (
    "def f(a, b) = a*b if a > 0.1 else sin(b)",
    "def f(a, b) = a*sin(b)\ndef diff(f(a, b), a) = sin(b)",
    "def f(a, b) = log(a)*b if a > 0.3 else b\ndef diff(f(a, b), b) = log(a) if a > 0.3 else 1",
)
