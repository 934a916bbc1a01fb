package yamlsize

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestSpend(t *testing.T) {
	long := strings.Repeat("x", 1000)
	aliases := func(use string, count int) string { return "b: [" + strings.Repeat(use+",", count) + "]\n" }
	doubling := "a0: &a0 []\n"
	for n := range 100 {
		doubling += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", n+1, n)
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a: &a " + long + "\n" + aliases("*a", 11))
	if err != nil {
		t.Fatal(err)
	}
	for name, tt := range map[string]struct {
		document string
		want     error
	}{
		"within the budget":      {"a: &a " + long + "\n" + aliases("*a", 9), nil},
		"long without aliases":   {"a: &a " + strings.Repeat(long, 20) + "\nb: '*'", nil},
		"stars in text":          {"a: &a " + long + "\n" + aliases("'*a'", 100), nil},
		"past the budget":        {"a: &a " + long + "\n" + aliases("*a", 11), ErrTooLarge},
		"as keys":                {"a: &a " + long + "\n" + aliases("{*a : 1}", 11), ErrTooLarge},
		"merged":                 {"a: &a {k: " + long + "}\n" + aliases("{<<: *a}", 11), ErrTooLarge},
		"empty lists, doubled":   {doubling, ErrTooLarge},
		"inside its own anchor":  {"a: &a [*a]", ErrTooLarge},
		"in UTF-16":              {wide, ErrTooLarge},
		"an anchor's second use": {"z: &a 1\na: &a " + long + "\n" + aliases("*a", 11), ErrTooLarge},
	} {
		if got := new(Budget(10_000)).Spend([]byte(tt.document)); !errors.Is(got, tt.want) {
			t.Errorf("%s: got %v, want %v", name, got, tt.want)
		}
	}
}
