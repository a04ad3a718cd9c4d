# Builds build/fit, and regenerates its kernel whenever decay.tdsl changes.

TENSORAD ?= tensorad
CFLAGS ?= -O2 -Wall -Wextra

build/fit: main.c build/decay.c
	$(CC) $(CFLAGS) -Ibuild $^ -o $@ -lm

# Writes the header too.
build/decay.c: decay.tdsl
	$(TENSORAD) compile $< --derive grad --wrt amplitude,rate -o build

clean:
	rm -rf build

.PHONY: clean
