package nft

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func tableNamed(family model.Family, name string) *nftables.Table {
	if family == model.IPv6 {
		return &nftables.Table{Name: name, Family: nftables.TableFamilyIPv6}
	}
	return &nftables.Table{Name: name, Family: nftables.TableFamilyIPv4}
}

func listTables(family model.Family) ([]*nftables.Table, error) {
	return bounded.Run(func() ([]*nftables.Table, error) {
		return new(nftables.Conn).ListTablesOfFamily(tableNamed(family, "").Family)
	})
}

// withoutNftables recognises the answer of a kernel that has none.
func withoutNftables(err error) bool { return errors.Is(err, syscall.EINVAL) }

// Available reports whether the kernel has nf_tables. Asking loads the module.
func Available() bool {
	_, err := listTables(model.IPv4)
	return !withoutNftables(err)
}

// HasTable reports whether a table exists, whoever made it.
func HasTable(family model.Family, name string) (bool, error) {
	tables, err := listTables(family)
	if err != nil && !withoutNftables(err) {
		return false, fmt.Errorf("listing nftables tables: %w", err)
	}
	return slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == name }), nil
}

// DeleteTable deletes a table, if it exists.
func DeleteTable(family model.Family, name string) error {
	if found, err := HasTable(family, name); !found {
		return err
	}
	_, err := bounded.Run(func() (struct{}, error) {
		var conn nftables.Conn
		conn.DelTable(tableNamed(family, name))
		return struct{}{}, conn.Flush()
	})
	if err != nil {
		return fmt.Errorf("deleting the %v nftables table %s: %w", family, name, err)
	}
	return nil
}
