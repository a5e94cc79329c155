package sshlogin

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// settings is what the ssh config says about one host.
// Paths and commands still hold their % tokens.
type settings struct {
	target   Target // as it was asked for
	hostName string
	user     string
	port     string
	network  string // for net.Dial

	unconfigured bool // the ssh config plays no part

	connectTimeout  time.Duration // zero means none
	connectAttempts int

	hasProgram    bool     // there is an ssh program to fall back on
	programReason string   // why only the ssh program will do, if so
	overrides     []string // options that fit the ssh program for a daemon's link
	unused        []string // keywords that are set, and not applied

	keyExchanges, ciphers, macs algorithmList
	hostKeyAlgorithms           algorithmList
	keyAlgorithms, caAlgorithms algorithmList
	minRSABits                  int
	rekeyBytes                  uint64

	methods []string // of authentication

	// Means that only the ssh program has.
	kerberosKeyExchange, hasControlPath, hasKeyProvider bool
	hasKnownHostsCommand, trustsDNS, trustsLoopback     bool

	proxyJump, proxyCommand string

	identityFiles, certificateFiles []string
	identityAgent                   string
	identitiesOnly                  bool

	userKnownHosts, globalKnownHosts []string
	hostKeyAlias                     string
	acceptNew, hashKnownHosts        bool
	checkHostIP                      bool
}

func defaultIdentities() []string {
	return []string{"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"}
}

// defaultSettings is what ssh would do with no config at all.
func defaultSettings(t Target, a account) settings {
	return settings{
		target:           t,
		methods:          []string{byKey, byQuestions},
		hostName:         strings.ToLower(t.Host),
		user:             cmp.Or(t.User, a.name),
		port:             strconv.Itoa(cmp.Or(t.Port, 22)),
		network:          "tcp",
		identityFiles:    defaultIdentities(),
		userKnownHosts:   []string{"~/.ssh/known_hosts", "~/.ssh/known_hosts2"},
		globalKnownHosts: []string{"/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"},
	}
}

// parseSettings reads the output of "ssh -G".
func parseSettings(output string) (settings, error) {
	s := settings{network: "tcp", hasProgram: true}
	values := make(map[string]string)
	for line := range strings.Lines(output) {
		key, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		values[key] = value
		if value == "none" && key != "identityagent" && key != "hostname" && key != "user" {
			continue
		}
		switch key {
		case "hostname":
			s.hostName = value
		case "user":
			s.user = value
		case "port":
			s.port = value
		case "addressfamily":
			switch value {
			case "inet":
				s.network = "tcp4"
			case "inet6":
				s.network = "tcp6"
			}
		case "proxyjump":
			s.proxyJump = value
		case "proxycommand":
			s.proxyCommand = value
		case "identityfile":
			s.identityFiles = append(s.identityFiles, value)
		case "certificatefile":
			s.certificateFiles = append(s.certificateFiles, value)
		case "identityagent":
			s.identityAgent = value
		case "identitiesonly":
			s.identitiesOnly = value == "yes"
		case "userknownhostsfile":
			s.userKnownHosts = strings.Fields(value)
		case "globalknownhostsfile":
			s.globalKnownHosts = strings.Fields(value)
		case "hostkeyalias":
			s.hostKeyAlias = value
		case "hostkeyalgorithms":
			s.hostKeyAlgorithms.names = strings.Split(value, ",")
		case "kexalgorithms":
			s.keyExchanges.names = strings.Split(value, ",")
		case "ciphers":
			s.ciphers.names = strings.Split(value, ",")
		case "macs":
			s.macs.names = strings.Split(value, ",")
		case "pubkeyacceptedalgorithms", "pubkeyacceptedkeytypes": // its name before 8.5
			s.keyAlgorithms.names = strings.Split(value, ",")
		case "casignaturealgorithms":
			s.caAlgorithms.names = strings.Split(value, ",")
		case "requiredrsasize", "rsaminsize": // its first name at Red Hat
			s.minRSABits = number(value)
		case "rekeylimit":
			s.rekeyBytes = uint64(number(value))
		case "connecttimeout":
			s.connectTimeout = time.Duration(number(value)) * time.Second
		case "connectionattempts":
			s.connectAttempts = number(value)
		case "stricthostkeychecking":
			s.acceptNew = slices.Contains([]string{"accept-new", "false", "no", "off"}, value)
		case "hashknownhosts":
			s.hashKnownHosts = value == "yes"
		case "checkhostip":
			s.checkHostIP = value == "yes"
		}
	}
	s.applyKeywords(values)
	// As in ssh, StrictHostKeyChecking no lets an address have another key.
	s.checkHostIP = s.checkHostIP && (!s.acceptNew || values["stricthostkeychecking"] == "accept-new")
	if s.hostName == "" || s.user == "" || s.port == "" {
		return settings{}, fmt.Errorf("it printed %.60q and not a host name, user and port", output)
	}
	return s, nil
}

// number returns the number that is the first word of value, or zero.
func number(value string) int {
	word, _, _ := strings.Cut(value, " ")
	n, _ := strconv.Atoi(word)
	return max(n, 0)
}

func (s *settings) address() string { return net.JoinHostPort(s.hostName, s.port) }

// token returns the meaning of %letter, as ssh_config(5) defines it.
func (s *settings) token(letter byte, a account) (value string, ok bool) {
	switch letter {
	case 'h':
		return s.hostName, true
	case 'n':
		return s.target.Host, true
	case 'p':
		return s.port, true
	case 'r':
		return s.user, true
	case 'k':
		return cmp.Or(s.hostKeyAlias, s.target.Host), true
	case 'j':
		return s.proxyJump, true
	case 'd':
		return a.home, true
	case 'u':
		return a.name, true
	case 'i':
		return strconv.Itoa(os.Getuid()), true
	case 'l', 'L', 'C':
		local, err := os.Hostname()
		switch letter {
		case 'L':
			local, _, _ = strings.Cut(local, ".")
		case 'C':
			local = fmt.Sprintf("%x", sha1.Sum([]byte(local+s.hostName+s.port+s.user)))
		}
		return local, err == nil
	}
	return "", false
}

// paths expands the tilde, ${NAME} and the tokens in the names of key files.
func (s *settings) paths(templates []string, a account) []string {
	var paths []string
	for _, t := range templates {
		paths = append(paths, expandTokens(expandVariables(a.path(t)), func(letter byte) (string, bool) {
			return s.token(letter, a)
		}))
	}
	return paths
}

// expandTokens replaces %% and each %letter that lookup knows.
func expandTokens(text string, lookup func(letter byte) (string, bool)) string {
	var b strings.Builder
	for {
		before, after, _ := strings.Cut(text, "%")
		if after == "" {
			return b.String() + text
		}
		value, ok := "%", true
		if after[0] != '%' {
			value, ok = lookup(after[0])
		}
		if !ok {
			value = "%" + after[:1]
		}
		b.WriteString(before + value)
		text = after[1:]
	}
}

// expandVariables replaces ${NAME}. Unlike os.ExpandEnv, it leaves $NAME alone.
func expandVariables(text string) string {
	before, rest, _ := strings.Cut(text, "${")
	name, after, ok := strings.Cut(rest, "}")
	if !ok {
		return text
	}
	return before + os.Getenv(name) + expandVariables(after)
}
