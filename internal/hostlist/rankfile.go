package hostlist

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/setting"
)

// A Pin is one rank's line of a rankfile.
type Pin struct {
	Host Host
	CPUs string // the text after slot=, if any
}

const rankAdvice = `write each line as in "rank 0=node1 slot=0:0-3"`

// ReadRanks reads an Open MPI rankfile, and returns its lines in order of rank.
// If any hosts are known, the file must keep to them, and +nI is the one at index I.
func ReadRanks(r io.Reader, known *Index) ([]Pin, error) {
	pins, lines := make(map[int]Pin), make(map[int]int)
	err := numberedLines(r, func(line int, words []string) error {
		rank, name, cpus, err := parseRank(words)
		if err != nil {
			return err
		}
		if first, ok := lines[rank]; ok {
			return fmt.Errorf("rank %d is placed on line %d too; keep one of the two", rank, first)
		}
		host, err := rankHost(name, known)
		pins[rank], lines[rank] = Pin{host, cpus}, line
		return advise(err, rankAdvice)
	})
	if err != nil {
		return nil, err
	}
	if len(pins) == 0 {
		return nil, errors.New("it places no rank; " + rankAdvice)
	}
	ordered := make([]Pin, len(pins))
	for rank := range ordered {
		if lines[rank] == 0 {
			return nil, fmt.Errorf("rank %d has no line; number the ranks from 0, without gaps", rank)
		}
		ordered[rank] = pins[rank]
	}
	return ordered, nil
}

func parseRank(words []string) (rank int, host, cpus string, err error) {
	if len(words) < 2 || !strings.EqualFold(words[0], "rank") {
		return 0, "", "", fmt.Errorf("%.40q places no rank; %s", strings.Join(words, " "), rankAdvice)
	}
	number, host, _ := strings.Cut(words[1], "=")
	rank, err = strconv.Atoi(number)
	if err != nil || rank < 0 {
		return 0, "", "", fmt.Errorf("%.40q is not a rank; %s", number, rankAdvice)
	}
	if len(words) == 2 {
		return rank, host, "", nil
	}
	text := strings.ReplaceAll(strings.Join(words[2:], " "), ", ", ",")
	key, cpus, _ := strings.Cut(text, "=")
	key = strings.ToLower(key)
	if key != "slot" && key != "slots" || !isSlotList(cpus) {
		return 0, "", "", fmt.Errorf("%.40q is not a list of cores; write slot=0-3,6, or slot=1:0-2 for cores of socket 1", text)
	}
	return rank, host, cpus, nil
}

// isSlotList checks only the form. What the numbers mean is up to the host.
func isSlotList(text string) bool {
	for item := range strings.SplitSeq(strings.NewReplacer(";", ",", ":", ",").Replace(text), ",") {
		if _, _, err := parseSpans(item); err != nil && item != "*" {
			return false
		}
	}
	return true
}

func rankHost(word string, known *Index) (Host, error) {
	hosts := known.hosts
	if index, ok := strings.CutPrefix(strings.ToLower(word), "+n"); ok {
		i, err := strconv.Atoi(index)
		if err != nil || i < 0 || i >= len(hosts) {
			return Host{}, fmt.Errorf("%.40q is not among the job's %d listed hosts, of which +n0 is the first; list more with %v", word, len(hosts), setting.Hosts)
		}
		return hosts[i], nil
	}
	h, err := parseEntry(word, nil)
	if err != nil {
		return h, err
	}
	if h.Slots >= 0 {
		return h, nameError{fmt.Errorf("host %.80q has a count of slots", word)}
	}
	h.Slots = 1
	if err := CheckName(h.Name); err != nil || len(hosts) == 0 {
		return h, err
	}
	listed, ok := known.FindLogin(h.User, h.Name)
	if !ok {
		return h, fmt.Errorf("host %s is not among the job's hosts; add it to them, or spell it as they do", h.Name)
	}
	if h.User != "" {
		listed.User = h.User
	}
	return listed, nil
}
